"""Open-set classification with visual prompts."""
