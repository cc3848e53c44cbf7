"""What the operator can ask of Marram that AWS has no operation for."""
