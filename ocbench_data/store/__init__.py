"""The format: writer, reader, statistics, Hub, export and import. Nothing here imports a simulator."""
