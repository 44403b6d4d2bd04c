"""Results for people and for CI: terminal, HTML, comparison, Markdown and JUnit."""
