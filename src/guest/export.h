/* What a build has changed in the image, as a layer. */
#pragma once

#include "guest/server.h"

Handler handle_mark, handle_export;
