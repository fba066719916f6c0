"""How often the spillover test rejects on synthetic maps, beside Fisher's exact test.

python -m benchmarks.reporting.spillover_level
"""

from tests.analysis.simulated_spillover import SpilloverSimulation, measure_rejection_rate

MAP_COUNT = 250
SIMULATIONS = {
    "No autocorrelation": SpilloverSimulation(correlation_length=0),
    "Correlated over 2 regions": SpilloverSimulation(),
    "Correlated over 5 regions": SpilloverSimulation(correlation_length=5),
    "Smaller regions in the centre": SpilloverSimulation(is_uniform=False),
    "80 regions": SpilloverSimulation(region_count=80),
    "5% false positives": SpilloverSimulation(false_positive_rate=0.05),
    "Planted spillover": SpilloverSimulation(spillover=1),
}

if __name__ == "__main__":
    for title, simulation in SIMULATIONS.items():
        rate, fisher_rate = measure_rejection_rate(simulation, MAP_COUNT)
        print(f"| {title} | {100 * rate:.1f} | {100 * fisher_rate:.1f} |", flush=True)
