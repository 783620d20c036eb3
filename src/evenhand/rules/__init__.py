"""Rules as they are declared, and as they are bound to rows."""
