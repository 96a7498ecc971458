/* The code between TARGET and END_OF_TARGET may use more instructions than the rest of a file. */
#ifndef TARGET /* an emulator needs none */
#define PRAGMA(text) _Pragma(#text)
#define IN_REGISTER "+v"

#ifdef __clang__
#define TARGET(names) \
    PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define END_OF_TARGET PRAGMA(clang attribute pop)
#else
#define TARGET(names) PRAGMA(GCC push_options) PRAGMA(GCC target(names))
#define END_OF_TARGET PRAGMA(GCC pop_options)
#endif
#endif
