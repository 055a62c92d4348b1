"""Jobs: their records and files on disk, and the processes that run them."""
