#pragma once

#include "base/fields.h"
