"""Looking after the mount as a whole: starting and stopping it, and reports that cover every feature."""
