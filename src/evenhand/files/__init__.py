"""Tables and rule files in; decisions out; model archives in and out."""
