"""Finding and opening a source's files: on a disk, in a bucket, or on the Hub."""
