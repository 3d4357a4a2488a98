#pragma once

#include <arrow/array/data.h>

namespace headrace::arrow {

/// The same arrays, in which a dictionary that is the very memory of its counterpart in `last` is
/// also the same object. Arrow's writer otherwise compares all its values again for each batch.
::arrow::ArrayDataVector with_same_dictionaries(::arrow::ArrayDataVector arrays,
                                                const ::arrow::ArrayDataVector& last);

}  // namespace headrace::arrow
