"""Results for people: terminal tables, pictures, CSV and HTML."""
