"""When a watchlist fires."""

CronLine = str
