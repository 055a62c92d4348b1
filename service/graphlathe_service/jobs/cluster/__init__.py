"""The back end for several machines. The shared storage holds the truth about every job; Redis only hands them out."""
