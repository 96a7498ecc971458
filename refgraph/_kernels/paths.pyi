class InstructionPath:
    name: str
    lanes: int
    vectors: int
    maps: dict[str, int]
    row_functions: dict[str, int]

PATHS: dict[str, InstructionPath]
