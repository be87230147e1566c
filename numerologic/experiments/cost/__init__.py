"""What an experiment will cost in tokens, memory, disk and time, before any of it is paid for."""
