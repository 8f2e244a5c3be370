"""A report as a file: JSON, JUnit XML, Markdown or an HTML page. docs/formats.md describes them."""
