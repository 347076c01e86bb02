"""Inter-process communication: message serialization and socket channels."""
