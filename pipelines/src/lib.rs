//! The pipeline file, the SQL planner and its operators
