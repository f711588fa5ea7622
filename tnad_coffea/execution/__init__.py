"""Chunks onto executors, with retries and skipped files. Nothing here knows any physics."""
