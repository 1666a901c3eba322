"""Sum up the points of the sweep."""

from pathlib import Path

points = [path.read_text().split() for path in sorted(Path("sweep-results").glob("*.txt"))]
total, ranks = sum(float(mean) for mean, _ in points), sum(int(size) for _, size in points)
print(f"{len(points)} points by {ranks} ranks sum to {total:.6f}")
