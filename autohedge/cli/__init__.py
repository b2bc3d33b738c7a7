"""Commands and the console. Modules here import lazily, so that kill and --help are instant."""
