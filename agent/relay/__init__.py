"""The relay: one process on a server, which holds the stream to the controller for all its ranks.

It also keeps gRPC out of scripts that did not choose it. An open stream can hang a fork or break
the child's own use of gRPC, and importing protobuf early can clash with the script's version of it.
"""
