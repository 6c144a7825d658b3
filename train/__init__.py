"""Networks and their training, with one folder for each thing that is trained."""
