"""A report as a file: JSON, JUnit XML, Markdown or an HTML page. docs/reference/formats.md describes them."""
