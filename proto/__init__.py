"""The gRPC API: its .proto files, their generated stubs, and what its clients share."""
