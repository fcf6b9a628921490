"""Files and locks as the system gives them. Nothing here knows a store."""
