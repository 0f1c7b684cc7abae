"""The marker test: within slides, and across samples."""
