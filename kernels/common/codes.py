"""The numbers that plans and draw tables hold. Stored plans use the op codes: never renumber."""

SKIP = 0
IDENTITY = 1
# Ops that move pixels: SHEAR_X to VFLIP.
SHEAR_X = 2
SHEAR_Y = 3
TRANSLATE_X = 4
TRANSLATE_Y = 5
ROTATE = 6
HFLIP = 7
VFLIP = 8
# Ops that switch bits: INVERT to POSTERIZE.
INVERT = 9
SOLARIZE = 10
POSTERIZE = 11
# Ops that need statistics of the whole image: AUTOCONTRAST to CONTRAST.
AUTOCONTRAST = 12
EQUALIZE = 13
# Ops that blend with a plainer image: CONTRAST to SHARPNESS.
CONTRAST = 14
COLOR = 15
BRIGHTNESS = 16
SHARPNESS = 17
CUTOUT = 18
HUE = 19
# Draws of pipeline steps, which only the step that drew them can apply.
CROP = 20
RESIZED_CROP = 21
ERASE = 22
LIGHTING = 23
FIRST_CUSTOM = 64

VALUES = 4  # float32 values that follow each op in a plan
CUTOUT_RGB = 125 | 123 << 8 | 114 << 16
CUTOUT_GREY = 123

# A draw table has a float64 row for each slot of the plan, then the rows that those refer to.
TABLE_WIDTH = 12
# kind, H, W, offset of the first choice, choices, their stride, slots back to the one that picks,
# and -1 or the offset of a live table, which starts with its own count of choices
DRAW_CHOICE = 0
DRAW_BOX = 1  # kind, H, W, op, least top, tops, least left, lefts, box height, box width
# kind, H, W, op, chance, attempts, least scale and span, least log ratio and span, two ratios
DRAW_AREA = 2
DRAW_LIGHTING = 3  # kind, then a 3x3 matrix

# The row of a choice: op, probability, two magnitudes, how they are mixed, their unit.
CHOICE_WIDTH = 6
UNIFORM_PROBABILITY = -1.0
BETWEEN, EITHER = 0, 1
AS_IS, PIXELS, WHOLE_PIXELS = 0, 1, 2  # the last: a share of the side, rounded to zero in pixels

CONSTANT, EDGE, REFLECT, SYMMETRIC = 0, 1, 2, 3  # what a crop finds outside the image
MOVE_OP, MOVE_RESIZED = -1, -2  # with those four for crops: how a slot moves a mask
PLANAR, INTERLEAVED, STRIDED = 0, 1, 2  # how an image lies in memory
