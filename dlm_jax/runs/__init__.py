"""From a config to records on disk, resumably."""
