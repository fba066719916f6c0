"""Measures the coverage of corrected 95% intervals, in 2,000 simulated audits per scenario.

python -m benchmarks.reporting.audit_coverage
"""

from dataclasses import replace

from tests.analysis.simulated_audits import AuditSimulation, measure_coverage

BY_PHOTO = AuditSimulation()
BY_POST = replace(BY_PHOTO, whole_posts=True)
SCENARIOS = {
    "300 photos": BY_PHOTO,
    "100 whole posts": BY_POST,
    "100 photos": replace(BY_PHOTO, audit_size=100),
    "1,000 photos of 1,500": replace(BY_PHOTO, post_count=500, audit_size=1_000),
    "200 whole posts of 8 photos": replace(BY_POST, post_count=800, photos_per_post=8, audit_size=1_600),
    "300 photos, classifier 50% right": replace(BY_PHOTO, accuracy=0.5),
    "300 photos, classifier 97% right": replace(BY_PHOTO, accuracy=0.97),
    "100 whole posts, classifier 97% right": replace(BY_POST, accuracy=0.97),
    "30 photos": replace(BY_PHOTO, audit_size=30),
}

if __name__ == "__main__":
    print("True proportions:", BY_PHOTO.proportions)
    for name, simulation in SCENARIOS.items():
        coverage, width, uncorrected = measure_coverage(simulation)
        print(f"{name:40}", (100 * coverage).round(1), width.round(3), (100 * uncorrected).round())
    print(
        f"{'100 whole posts, taken as photos':40}",
        (100 * measure_coverage(BY_POST, ignore_posts=True)[0]).round(1),
    )
