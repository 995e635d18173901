"""The passes and vehicles that recordings hold, to make the references of types from."""
