// Mutated bytes never hit a valid CRC. So the framing targets take their input as a program, whose steps
// write records and damage them.
#pragma once

#include "fuzz.h"

namespace tfr {

// Uses up the input, and gives the file that it describes.
Bytes run_damage_program(Input& input);

}  // namespace tfr
