"""The published SVM and K-means method."""
