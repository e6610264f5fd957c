"""What users compose. Modules only describe: they hold settings and state, and lower themselves to nodes."""
