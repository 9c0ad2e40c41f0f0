"""What is allowed and what is said: functions of values, with the clock passed in."""
