"""Jobs: launching, scheduling, relaunching and executing an approved payload."""
