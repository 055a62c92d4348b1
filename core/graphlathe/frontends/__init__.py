"""From the user's file to a model that is ready for the phases, and to the reference that its results are judged by."""
