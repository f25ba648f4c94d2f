"""Caption metrics, and how sure a difference between them is."""

METRICS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
