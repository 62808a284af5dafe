"""The passes that work on the tiles of a grid: products, pipelines, layouts, LDS, waits and barriers."""
