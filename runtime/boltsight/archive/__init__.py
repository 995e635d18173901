"""Detection over many files: their outputs, the workers, and what a later run can skip."""
