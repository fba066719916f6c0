"""Study files, their planner and runner, and their step cache."""
