"""From the bytes of a file, in any format, to named columns of cells as they were written."""
