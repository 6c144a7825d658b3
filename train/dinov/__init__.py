"""DINOv (Li et al., CVPR 2024), the segmenter that Kim (2024) fine-tunes on a plant's known defects."""
