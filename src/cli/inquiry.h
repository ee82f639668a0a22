/* Lets root ask the records a question. They are the server's, so a child of the server's user reads them. */
#pragma once

#include "base/buffer.h"
#include "store/sql.h"

typedef int Question(Database *store, Strings *answer, Error *err);

/* In the data directory. Appends the answer, whose texts are no more to be trusted than the server is. */
int inquire(Question *question, Strings *answer, Error *err);
