"""Process models learned from plans: the library, retrieval and use."""
