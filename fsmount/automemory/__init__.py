"""One memory with the agent programs: the notes that they keep by themselves are the project's."""
