"""What measuring leaves on disk: run folders, and the cache of clean passes."""
