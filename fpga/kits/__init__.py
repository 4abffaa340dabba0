"""Projects for Vivado, for chips that no open tool routes."""
