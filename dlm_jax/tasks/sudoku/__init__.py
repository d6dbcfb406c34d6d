"""9x9 Sudoku: solver, generator, files and task."""
