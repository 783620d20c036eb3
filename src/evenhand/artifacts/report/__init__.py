"""The HTML page of a model or an audit."""
