"""`slotfs agent`: real agent programs in a run, with one adapter each."""
