//! Compositions: collectives, messages and steps of computation as one request.
